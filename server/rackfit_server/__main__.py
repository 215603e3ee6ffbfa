"""`python -m rackfit_server` is the `rackfit` command."""

from rackfit_server.cli import main

if __name__ == "__main__":
    main(prog_name="rackfit")
