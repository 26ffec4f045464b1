"""Checks of foldwise on the hardware that is there, and the page that reports them."""
