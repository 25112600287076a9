<?xml version="1.0" encoding="UTF-8"?>
<!-- The Fast DDS profile of a simulation or a replay. With the discovery range LOCALHOST alone,
     a participant still accepts a remote one that lists this host as a static peer. -->
<dds xmlns="http://www.eprosima.com">
  <profiles>
    <participant profile_name="mmloc_localhost" is_default_profile="true">
      <rtps>
        <builtin>
          <discovery_config>
            <ignoreParticipantFlags>FILTER_DIFFERENT_HOST</ignoreParticipantFlags>
          </discovery_config>
        </builtin>
      </rtps>
    </participant>
  </profiles>
</dds>
