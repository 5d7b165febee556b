"""An embedded two-node cluster to try the product on."""
