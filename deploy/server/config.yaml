listen: 0.0.0.0:8081
health_listen: 0.0.0.0:8082
metrics: 0.0.0.0:9090
log: {format: json}
tls: {cert: tls.crt, key: tls.key}
access: {read_token_file: read-token, write_token_file: write-token}
clusters:
  default:
    kubernetes: {}
