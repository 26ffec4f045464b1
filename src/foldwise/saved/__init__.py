"""Finished work, opened by its folder alone: a run as a config, and a run or a bundle as models."""
