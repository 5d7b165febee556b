"""Raw facts about a node's cards and the machine around them."""
