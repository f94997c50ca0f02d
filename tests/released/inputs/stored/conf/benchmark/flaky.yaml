# Fails until it is resumed.
defaults: [command]
command: [sh, -c, 'test -e "$HOME/mended"']
