# For promtool. Each series is sampled every ten minutes, for a day and two hours.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 10m
tests:
  - interval: 10m
    input_series:
      - { series: 'npga_novelty_count{model="steady"}', values: 0+1000x156 }
      - { series: 'npga_novelty_bucket{model="steady",le="0.95"}', values: 0+950x156 }
      - { series: 'npga_novelty_count{model="drifting"}', values: 0+1000x156 }
      - { series: 'npga_novelty_bucket{model="drifting",le="0.95"}', values: 0+500x156 }
      - { series: 'npga_predictions_total{model="steady",label="cat"}', values: 0+300x156 }
      - { series: 'npga_predictions_total{model="steady",label="dog"}', values: 0+700x156 }
      - { series: 'npga_predictions_total{model="drifting",label="cat"}', values: 0+500x156 }
      - { series: 'npga_predictions_total{model="drifting",label="dog"}', values: _x100 0+500x56 }
    alert_rule_test:
      - eval_time: 26h
        alertname: NpgaUnfamiliarInput
        exp_alerts:
          - exp_labels: { model: drifting, severity: warning }
            exp_annotations:
              summary: Over a fifth of what drifting is sent is unknown to it, where 5% is usual.
      - eval_time: 26h
        alertname: NpgaLabelsShifted
        exp_alerts:
          - exp_labels: { model: drifting, severity: warning }
            exp_annotations:
              summary: The mix of labels that drifting predicts is not yesterday's.
