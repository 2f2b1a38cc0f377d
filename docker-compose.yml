# docker compose up                 train the demo if the store is empty, then serve
# docker compose run --rm trainer train /data/toys.csv --promote
# docker compose up service-gpu     and trainer-gpu, likewise

# Each argument comes from the environment or .env, if it is there, and else from the Dockerfile.
x-build: &build
  context: .
  args: [BASE, BACKBONES, EXTRAS, TORCH_BACKEND, TORCH_INDEX]

x-trainer: &trainer
  build: { <<: *build, target: train }
  image: npga-train
  pull_policy: build # These names are in no registry.
  # It starts as root only to become the owner of ./models, whoever that is on this host.
  user: root
  entrypoint:
    - sh
    - -c
    - >-
      exec setpriv --reuid "$$(stat -c %u "$$NPGA_MODELS")" --regid "$$(stat -c %g "$$NPGA_MODELS")"
      --clear-groups --no-new-privs npga "$$@"
    - npga
  init: true
  volumes:
    - ./models:/models:z
    - ${DATA:-./data}:/data:ro,z
    - cache:/cache

x-service: &service
  pull_policy: build
  depends_on:
    demo: { condition: service_completed_successfully }
  environment:
    NPGA_API_KEY: ${NPGA_API_KEY:-}
  ports:
    - 127.0.0.1:${PORT:-8000}:8000
  volumes:
    - ./models:/models:ro,z
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 70s

x-gpu: &gpu
  profiles: [gpu]
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

services:
  demo:
    <<: *trainer
    command: [demo, --prepare]

  service:
    <<: *service
    build: { <<: *build, target: serve }
    image: npga-serve

  trainer:
    <<: *trainer
    profiles: [tools]

  service-gpu:
    <<: [*gpu, *service]
    build: { <<: *build, target: serve-gpu }
    image: npga-serve-gpu

  trainer-gpu:
    <<: [*gpu, *trainer]
    build: { <<: *build, target: train-gpu }
    image: npga-train-gpu

volumes:
  cache:
