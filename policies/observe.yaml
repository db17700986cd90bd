# Logs what the default policy would do. The agent sees no change, and nobody is asked.
version: 1
mode: observe
