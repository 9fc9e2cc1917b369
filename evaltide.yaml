name: paddle
subject:
  pip: paddlepaddle
  repo: PaddlePaddle/Paddle
  tag: v{version}
  gpu: {pip: paddlepaddle-gpu}
schedule: "0 2 * * *"
