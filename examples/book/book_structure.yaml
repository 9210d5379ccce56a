name: sales
resources:
  - {type: shared_folder, name: handover}
applications:
  - name: clean
    solution: clean.json
  - name: totals
    solution: totals.json
    after_success: [clean]
  - name: report
    command: python3
    args: [report.py, out/totals.jsonl]
    after_success: [totals]
    timeout: 1m
