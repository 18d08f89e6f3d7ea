# Two tasks side by side. The trainer finds the buffer by name, and decides the result:
#   aloft jobs launch examples/managed/group.yaml
name: rl
execution: parallel
primary_tasks: [trainer]
termination_delay: 10s
---
name: buffer
run: python3 -m http.server 8000
---
name: trainer
run: |
  until python3 -c 'import urllib.request as u; u.urlopen("http://buffer-0.rl:8000")' 2>/dev/null; do sleep 1; done
  echo "reached the buffer"
