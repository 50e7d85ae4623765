# Needs `pip install flask gunicorn`. Then: idlewake serve config/examples/flask
runtime: python312
entrypoint: gunicorn -b :$PORT --threads 4 main:app
inbound_services: [warmup]
automatic_scaling:
  max_concurrent_requests: 4  # as many as gunicorn has threads
  max_instances: 4
  idle_timeout: 1m
