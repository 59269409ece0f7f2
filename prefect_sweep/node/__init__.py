"""What runs on a node, where it leaves its files, and how the driver reads them."""
