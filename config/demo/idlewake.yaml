# The project that `idlewake demo` serves. $IDLEWAKE_BIN is idlewake itself, which holds a sample app.
project: demo
services:
  # Starts on the first request, grows with load, and goes back to zero.
  default:
    entrypoint: '"$IDLEWAKE_BIN" sample-app --boot 300ms --service-time 20ms'
    inbound_services: [warmup]
    automatic_scaling:
      max_instances: 8
      max_concurrent_requests: 4
      idle_timeout: 20s

  # Starts an instance when none has room, or when one is addressed by number.
  reports:
    entrypoint: '"$IDLEWAKE_BIN" sample-app --boot 500ms --service-time 200ms'
    basic_scaling:
      max_instances: 3
      max_concurrent_requests: 1
      idle_timeout: 30s

  # Always running. `idlewake scale counter N` changes the count.
  counter:
    entrypoint: '"$IDLEWAKE_BIN" sample-app'
    manual_scaling:
      instances: 1
