"""The parts behind `gpucollect.upstream`."""
