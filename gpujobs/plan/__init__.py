"""From the command line and the YAML files to a checked plan. Hydra ends here."""
