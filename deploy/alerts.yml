# Prometheus rules for npga. The thresholds are a start: set them by your own traffic.
groups:
  - name: npga-drift
    rules:
      - record: model:npga_unknown:share1h
        expr: >-
          1 - sum by (model) (rate(npga_novelty_bucket{le="0.95"}[1h]))
          / sum by (model) (rate(npga_novelty_count[1h]))

      - record: model_label:npga_predictions:share1h
        expr: >-
          sum by (model, label) (rate(npga_predictions_total[1h]))
          / on (model) group_left sum by (model) (rate(npga_predictions_total[1h]))

      - alert: NpgaUnfamiliarInput
        expr: >-
          model:npga_unknown:share1h > 0.2
          and sum by (model) (increase(npga_novelty_count[1h])) > 200
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Over a fifth of what {{ $labels.model }} is sent is unknown to it, where 5% is usual.

      # The total variation distance from the same hour a day ago. A label may be in only one.
      - alert: NpgaLabelsShifted
        expr: >-
          1 - sum by (model) (
            model_label:npga_predictions:share1h <= model_label:npga_predictions:share1h offset 1d
            or model_label:npga_predictions:share1h offset 1d < model_label:npga_predictions:share1h
          ) > 0.3
          and sum by (model) (increase(npga_predictions_total[1h])) > 1000
          and sum by (model) (increase(npga_predictions_total[1h] offset 1d)) > 1000
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The mix of labels that {{ $labels.model }} predicts is not yesterday's.

  - name: npga-service
    rules:
      - alert: NpgaFailing
        expr: >-
          sum(rate(npga_requests_total{status=~"5..|424", route!~".*ready.*"}[5m]))
          / sum(rate(npga_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 1% of requests fail. The log has the cause.

      - alert: NpgaOverloaded
        expr: >-
          sum(rate(npga_requests_total{status="429"}[5m]))
          / sum(rate(npga_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of requests are turned away. Add replicas.
