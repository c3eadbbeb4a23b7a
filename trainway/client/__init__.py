"""The public Python API, which the command line and the web app use too."""
