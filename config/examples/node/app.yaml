# idlewake serve config/examples/node
runtime: nodejs22
entrypoint: node server.js
automatic_scaling:
  max_instances: 4
  idle_timeout: 1m
