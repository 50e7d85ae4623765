service: blog
entrypoint: exec $TEST_APP
pass_env: [TEST_APP]
password_file: word
persist: [posts/]
per_version: [journal]
handlers: [{url: /posts, static_dir: posts}]
