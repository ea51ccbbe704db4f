"""The parts behind `gpucollect.testing`."""
