# yaml-language-server: $schema=../../schemas/manifest.json
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: mandelbrot
spec:
  onChange: Rerun  # delete a tile, and the next run makes it and the picture again
  vars:
    columns: 6
    rows: 4
    tileSize: 160
  tasks:
    - name: tiles
      sweep: 0-23
      command: python3 tile.py * {{ vars.columns }} {{ vars.rows }} {{ vars.tileSize }}
      inputs: [tile.py]
      stdout: out/tile-**.rgb
      outputs: [{path: out/tile-**.rgb, minSize: 1}]

    - name: stitch
      dependsOn: [tiles]
      command: python3 stitch.py {{ vars.columns }} {{ vars.tileSize }} out/mandelbrot.png {{ tasks.tiles.outputs }}
      inputs: [stitch.py]
      outputs: [out/mandelbrot.png]
