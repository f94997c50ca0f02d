defaults: [command]
mode: collective
command: [sh, -c, 'sleep 0.5; echo speed 42']
metrics:
  speed: {pattern: 'speed (\S+)', unit: steps/s}
