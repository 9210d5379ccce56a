name: nightly
applications:
  - {name: fetch, command: sh, args: [-c, "echo fetched >> diary.txt"]}
  - {name: report, command: sh, args: [-c, "test -e mended && echo reported >> diary.txt"], after_success: [fetch]}
