entrypoint: exec $TEST_APP
pass_env: [TEST_APP]
automatic_scaling: {}
env_file: secrets.env
env_variables: {RELEASE: folder}
persist: [notes/]
per_version: [journal]
handlers: [{url: /notes, static_dir: notes}]
