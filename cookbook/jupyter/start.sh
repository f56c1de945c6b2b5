#!/bin/bash
# Jupyter listens on the node's localhost, and prints an address with its token.
# Without port_retries=0 it would move to another port if this one is taken, and --forward would miss it.
exec jupyter lab --no-browser --port "${1:-8888}" --ServerApp.port_retries=0
