<!-- Machine type pc gets its CD on IDE. Software emulation runs anywhere. -->
<domain type="qemu">
  <name>$name</name>
  <uuid>$uuid</uuid>
  <memory unit="MiB">$memory</memory>
  <vcpu>1</vcpu>
  <os>
    <type arch="x86_64" machine="pc">hvm</type>
    $loader
    <boot dev="hd"/>
  </os>
  <features><acpi/></features>
  <devices>
    <controller type="usb" model="none"/>
    $disk_devices
    <interface type="bridge">
      <source bridge="br0"/>
      <mac address="$mac"/>
      <model type="virtio"/>
      <rom enabled="no"/>
    </interface>
    <serial type="file"><source path="$serial" append="on"/></serial>
    <memballoon model="none"/>
  </devices>
</domain>
