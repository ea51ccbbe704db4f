"""What gpucollect knows of vendors and schedulers. The rest of the core names none."""
