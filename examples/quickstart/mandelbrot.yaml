# yaml-language-server: $schema=../../schemas/manifest.json
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: mandelbrot
spec:
  vars:
    columns: 6
    rows: 4
    tileSize: 160
  tasks:
    - name: tiles
      sweep: 0-23
      command: python3 tile.py * {{ vars.columns }} {{ vars.rows }} {{ vars.tileSize }}
      stdout: out/tile-**.rgb

    - name: stitch
      dependsOn: [tiles]
      command: python3 stitch.py {{ vars.columns }} {{ vars.tileSize }} out/mandelbrot.png out/tile-*.rgb
