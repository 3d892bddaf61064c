apiVersion: 1
providers:
  - name: headroomd
    folder: headroomd
    type: file
    options:
      path: /var/lib/grafana/dashboards/headroomd
