const http = require("node:http");

http
  .createServer((request, response) => {
    const answer = () => response.end(`Hello from Node, instance ${process.env.GAE_INSTANCE}\n`);
    const seconds = Number(/sleep=([\d.]+)/.exec(request.url)?.[1]);
    seconds ? setTimeout(answer, seconds * 1000) : answer();
  })
  .listen(process.env.PORT);
