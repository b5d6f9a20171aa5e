"""From a plan and flags to cells and their order, and what a host refuses."""
