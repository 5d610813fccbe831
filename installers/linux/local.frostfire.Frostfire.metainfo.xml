<?xml version="1.0" encoding="UTF-8"?>
<component type="desktop-application">
  <id>local.frostfire.Frostfire</id>
  <name>Frostfire</name>
  <summary>Chat with language models too big for your graphics card</summary>
  <metadata_license>CC0-1.0</metadata_license>
  <description>
    <p>
      Frostfire keeps each layer's busiest neurons on the graphics card and computes the others on the processor.
      Everything runs on your own PC. The first start downloads the engine that suits your card.
    </p>
  </description>
  <launchable type="desktop-id">frostfire.desktop</launchable>
  <provides>
    <binary>frostfire</binary>
  </provides>
  <content_rating type="oars-1.1"/>
</component>
