"""Commands on a login node, from another machine, over ssh."""
