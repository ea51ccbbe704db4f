"""What runs on the machine with the card. `make hardware-check` packs it with the wheels."""
