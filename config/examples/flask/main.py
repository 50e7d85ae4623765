import os
import time

from flask import Flask, request

app = Flask(__name__)


@app.route("/")
def hello():
    time.sleep(request.args.get("sleep", 0, type=float))
    return f"Hello from Flask, instance {os.environ.get('GAE_INSTANCE')}\n"


@app.route("/_ah/warmup")
def warmup():
    return ""
