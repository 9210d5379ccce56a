# Prometheus rules for solutions that are scraped under the job "composer". Change the thresholds to suit yours.
groups:
  - name: composer
    rules:
      - alert: ComposerRunFailed
        expr: max_over_time(composer_failed[15m]) == 1
        labels: {severity: page}
        annotations: {summary: "The run on {{ $labels.instance }} has failed. See `compose history`."}
      - alert: ComposerConnectorDown
        expr: up{job="composer"} == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The connector on {{ $labels.instance }} does not answer."}
      - alert: ComposerNotRunning
        expr: composer_running == 0
        for: 10m
        labels: {severity: page}
        annotations: {summary: "The run on {{ $labels.instance }} waits for a member. See `compose status`."}
      - alert: ComposerCheckpointOld
        expr: composer_checkpoint_age_seconds > 300 and composer_unsaved == 1
        for: 2m
        labels: {severity: page}
        annotations: {summary: "The run on {{ $labels.instance }} has saved and published nothing for minutes."}
      - alert: ComposerServerAway
        expr: composer_store_away == 1 or composer_server_away == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The run on {{ $labels.instance }} waits for a server. See `compose status`."}
      - alert: ComposerMemberRestarts
        expr: increase(composer_restarts_total[30m]) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.member }} keeps crashing."}
      - alert: ComposerDeadLetters
        expr: increase(composer_set_aside_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.component }} sets packets aside. See `compose letters`."}
      - alert: ComposerSourceLag
        expr: composer_source_lag_records > 100000 or composer_source_lag_seconds > 900
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.component }} is falling behind its source."}
      - alert: ComposerStateGrows
        expr: predict_linear(composer_state_bytes[6h], 86400) > 10e9
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The state of {{ $labels.member }} will pass 10 GB within a day."}
