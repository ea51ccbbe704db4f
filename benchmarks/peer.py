"""Starts nvitop-exporter, which would otherwise open a socket outwards to learn its own IP."""

import sys

from nvitop_exporter import cli, exporter

cli.get_ip_address = exporter.get_ip_address = lambda: "127.0.0.1"
sys.exit(cli.main())
