# An OpenAI-style endpoint that streams, scales to zero, and asks for a token:
#   aloft serve up -n chat examples/service/task.yaml --secret TOKEN=choose-one
#   curl -N "$(aloft serve status chat --endpoint)/v1/chat/completions" -H 'Authorization: Bearer choose-one' \
#     -d '{"stream": true, "messages": [{"role": "user", "content": "hello there"}]}'
# For a real model, ask for accelerators and run: vllm serve MODEL --port $ALOFT_SERVE_PORT
service:
  readiness_probe: /v1/models
  replica_policy:
    min_replicas: 0
    max_replicas: 4
    target_in_flight_per_replica: 8
    upscale_delay_seconds: 10
  load_balancer:
    bearer_token: $TOKEN

resources:
  ports: 8000

secrets:
  TOKEN:

file_mounts:
  server.py: examples/service/server.py

run: python3 server.py $ALOFT_SERVE_PORT
