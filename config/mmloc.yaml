# Copy this file, change it, and pass it as params_file:=FILE. docs/settings.md lists every parameter.
/**:
  ros__parameters:
    global_frame_id: map
    odom_frame_id: odom
    base_frame_id: base_link

localizer:
  ros__parameters:
    alert_limit_m: 2.0                      # the largest position error that the robot tolerates
    tf_broadcast: true
    transform_tolerance: 1.0
    # site: /etc/robot/site.yaml            # where the access points are
    # model: /var/lib/robot/place.mmloc     # start from this model, once it exists,
    # save_model: /var/lib/robot/place.mmloc    # and keep it up to date

trainer:
  ros__parameters:
    labels: jade
