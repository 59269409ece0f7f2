"""Imports an HTCondor submit file as a spec."""
