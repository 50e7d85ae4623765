# idlewake serve config/examples/node
runtime: nodejs22
automatic_scaling:
  max_instances: 4
  idle_timeout: 1m
