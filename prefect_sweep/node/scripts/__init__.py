"""The scripts that run on nodes. ../PROTOCOL.md says how they work together."""
