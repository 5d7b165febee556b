# Nodes with no names in DNS, behind a jump host, that train on another network than the one SSH uses.
defaults:
  user: ubuntu
  identity_file: ~/.ssh/cluster
  jump: guest@gate.example.com:2222
nodes:
  - host: node[1-4]
    address: 192.0.2.[11-14] # ranges of equal length pair up
    train_address: 198.51.100.[11-14]
