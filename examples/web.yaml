# A web app with two replicas, and a database on a persistent volume.
version: "2.0"

services:
  web:
    image: nginx:1.27
    env:
      - DATABASE_HOST=db
    expose:
      - port: 8080
        as: 80
        accept:
          - app.example.com
        http_options:
          max_body_size: 10485760
        to:
          - global: true
  db:
    image: valkey/valkey:8
    args: [--appendonly, "yes"]
    expose:
      - port: 6379
        to:
          - service: web
    params:
      storage:
        data:
          mount: /data

profiles:
  compute:
    web:
      resources:
        cpu:
          units: 0.5
        memory:
          size: 512Mi
        storage:
          size: 1Gi
    db:
      resources:
        cpu:
          units: 2
        memory:
          size: 4Gi
        storage:
          - size: 1Gi
          - name: data
            size: 20Gi
            attributes:
              persistent: true
              class: beta3
  placement:
    anywhere:
      pricing:
        web:
          denom: uact
          amount: 100
        db:
          denom: uact
          amount: 500

deployment:
  web:
    anywhere:
      profile: web
      count: 2
  db:
    anywhere:
      profile: db
      count: 1
