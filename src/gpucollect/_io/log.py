"""The one logger. A program that embeds gpucollect decides where it goes."""

import logging

log = logging.getLogger("gpucollect")
