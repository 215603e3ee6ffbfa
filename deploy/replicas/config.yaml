# Put your etcd members here. With TLS, write etcds:// and add the `etcd` settings.
store: etcd://etcd-0.etcd:2379,etcd-1.etcd:2379,etcd-2.etcd:2379/rackfit
listen: 0.0.0.0:8081
health_listen: 0.0.0.0:8082
metrics: 0.0.0.0:9090
log: {format: json}
tls: {cert: tls.crt, key: tls.key}
access: {read_token_file: read-token, write_token_file: write-token}
clusters:
  default:
    kubernetes: {}
