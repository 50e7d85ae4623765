# idlewake serve config/examples/flask
runtime: python312
inbound_services: [warmup]
automatic_scaling:
  max_concurrent_requests: 4
  max_instances: 4
  idle_timeout: 1m
