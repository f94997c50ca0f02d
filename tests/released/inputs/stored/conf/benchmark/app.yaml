# Long enough for its energy to count. Under a limit, it keeps a copy of its GPU's journal.
defaults: [command]
shell: true
command: >-
  sleep 2; echo "Build type: Release"; echo "rate 10$GPUJOBS_RANK.5"; echo "latency 0.25";
  [ "$SLURMD_NODENAME $GPUJOBS_RANK" != "node1 0" ] ||
  cp "$GPUJOBS_JOURNAL_DIR/$GPUJOBS_DEVICE.json" "$HOME/stored" || true
metrics:
  rate: {pattern: 'rate (\S+)', unit: GFLOP/s}
  latency: {pattern: 'latency (\S+)', unit: s}
