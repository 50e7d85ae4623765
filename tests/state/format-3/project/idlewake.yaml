project: shop
cron: [{url: /report, schedule: every 100000 hours}]
services:
  default: {file: web/app.yaml, password: project-word}
  counted: {entrypoint: exec $TEST_APP, pass_env: [TEST_APP], per_version: [journal], manual_scaling: {instances: 1}}
  halted: {entrypoint: exec $TEST_APP, pass_env: [TEST_APP]}
