global:
  scrape_interval: 5s

scrape_configs:
  - job_name: gpucollect
    # Keeps each tenant's namespace, pod and container where the target has its own.
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:19400"]
