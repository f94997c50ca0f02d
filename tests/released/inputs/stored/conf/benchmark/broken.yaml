defaults: [command]
command: [sh, -c, 'echo "no licence for rank $GPUJOBS_RANK" >&2; exit 3']
