; build.py defines VERSION, PROGRAM (the folder to carry), ICON, OUT, COMPRESSOR, FOLDER and MANIFEST.
Target amd64-unicode
SetCompressor /SOLID ${COMPRESSOR}
RequestExecutionLevel user
ManifestDPIAware true
Name Frostfire
OutFile "${OUT}"
BrandingText "Frostfire ${VERSION}"

!define ENTRY "Software\Microsoft\Windows\CurrentVersion\Uninstall\Frostfire"
!define APP "$INSTDIR\${FOLDER}"
!define WINDOW "-I -m frostfire_app.cli"
InstallDir "$LOCALAPPDATA\Programs\Frostfire"
InstallDirRegKey HKCU "${ENTRY}" InstallLocation

VIProductVersion "${VERSION}.0"
VIAddVersionKey ProductName Frostfire
VIAddVersionKey ProductVersion "${VERSION}"
VIAddVersionKey FileVersion "${VERSION}"
VIAddVersionKey FileDescription "Frostfire Setup"
VIAddVersionKey LegalCopyright ""

!include FileFunc.nsh
!include LogicLib.nsh
!include MUI2.nsh
!include TextFunc.nsh
!include WinVer.nsh

!define MUI_ICON "${ICON}"
!define MUI_UNICON "${ICON}"
!define MUI_DIRECTORYPAGE_TEXT_TOP "Frostfire is installed for you alone. Its first start downloads the engine that \
    suits this PC. Models, chats and settings from an earlier version are kept."
!define MUI_FINISHPAGE_RUN
!define MUI_FINISHPAGE_RUN_FUNCTION OpenWindow
!insertmacro MUI_PAGE_DIRECTORY
!insertmacro MUI_PAGE_INSTFILES
!insertmacro MUI_PAGE_FINISH
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

!macro Fail sentence
    MessageBox MB_OK|MB_ICONSTOP "${sentence}" /SD IDOK
    SetErrorLevel 2
    Abort "${sentence}"
!macroend

; Windows lets nobody write to a library that a process has loaded.
!macro RefuseIfRunning
    ${DoWhile} ${FileExists} "${APP}\python\python3.dll"
        ClearErrors
        FileOpen $0 "${APP}\python\python3.dll" a
        ${IfNot} ${Errors}
            FileClose $0
            ${Break}
        ${EndIf}
        ${IfNot} ${Cmd} `MessageBox MB_RETRYCANCEL "Frostfire is running: close it, then try again." /SD IDCANCEL IDRETRY`
            SetErrorLevel 2
            Abort "Frostfire is running."
        ${EndIf}
    ${Loop}
!macroend

Function .onInit
    ${IfNot} ${AtLeastWin10}
        !insertmacro Fail "Frostfire needs Windows 10 or newer."
    ${EndIf}
FunctionEnd

Function OpenWindow
    Exec '"${APP}\python\pythonw.exe" ${WINDOW}'
FunctionEnd

Function RetireOldVersion
    ${If} ${FileExists} "${APP}.old\*.*"
        ExecWait '"$1\python\pythonw.exe" -I "$1\setup\program_folder.py" "${APP}.old" "${APP}"'
    ${EndIf}
FunctionEnd

; The new version is unpacked and tried beside the old one, and only then takes its name.
Section
    !insertmacro RefuseIfRunning
    ${IfNot} ${FileExists} "${APP}\*.*"
        Rename "${APP}.old" "${APP}" ; an upgrade was cut off between its two renames
    ${EndIf}
    RMDir /r "${APP}.new"
    ClearErrors
    SetOutPath "${APP}.new"
    File /r "${PROGRAM}/*"
    SetOutPath "$INSTDIR"
    StrCpy $0 1
    ${IfNot} ${Errors}
        ExecWait '"${APP}.new\python\pythonw.exe" ${WINDOW} --version' $0
    ${EndIf}
    ${If} $0 != 0
        RMDir /r "${APP}.new"
        !insertmacro Fail "Frostfire could not be written to $INSTDIR, or does not start there: make room, or choose \
            another folder. Any earlier version is unchanged."
    ${EndIf}

    StrCpy $1 "${APP}.new"
    Call RetireOldVersion
    Rename "${APP}" "${APP}.old"
    ClearErrors
    Rename "${APP}.new" "${APP}"
    ${If} ${Errors}
        Rename "${APP}.old" "${APP}"
        RMDir /r "${APP}.new"
        !insertmacro Fail "Another program is using ${APP}: close it, then run this installer again."
    ${EndIf}
    StrCpy $1 "${APP}"
    Call RetireOldVersion

    WriteUninstaller "$INSTDIR\Uninstall Frostfire.exe"
    CreateShortcut "$SMPROGRAMS\Frostfire.lnk" "${APP}\python\pythonw.exe" "${WINDOW}" "${APP}\frostfire.ico"
    WriteRegStr HKCU "${ENTRY}" DisplayName Frostfire
    WriteRegStr HKCU "${ENTRY}" DisplayVersion "${VERSION}"
    WriteRegStr HKCU "${ENTRY}" DisplayIcon "${APP}\frostfire.ico"
    WriteRegStr HKCU "${ENTRY}" InstallLocation "$INSTDIR"
    WriteRegStr HKCU "${ENTRY}" UninstallString '"$INSTDIR\Uninstall Frostfire.exe"'
    WriteRegStr HKCU "${ENTRY}" QuietUninstallString '"$INSTDIR\Uninstall Frostfire.exe" /S'
    WriteRegDWORD HKCU "${ENTRY}" NoModify 1
    WriteRegDWORD HKCU "${ENTRY}" NoRepair 1
    SectionGetSize 0 $0
    WriteRegDWORD HKCU "${ENTRY}" EstimatedSize $0
SectionEnd

!macro DeleteIfAsked what question
    ${GetParameters} $0
    ClearErrors
    ${GetOptions} $0 "/delete-${what}" $1
    ${IfNot} ${Errors}
    ${OrIf} ${Cmd} `MessageBox MB_YESNO|MB_DEFBUTTON2|MB_ICONQUESTION "${question}" /SD IDNO IDYES`
        ExecWait '"${APP}\python\pythonw.exe" -I "${APP}\setup\user_data.py" ${what}'
    ${EndIf}
!macroend

Section Uninstall
    !insertmacro RefuseIfRunning
    !insertmacro DeleteIfAsked engine "Delete the engine that Frostfire downloaded? A later installation would fetch it again."
    !insertmacro DeleteIfAsked data "Delete your models, chats and settings in $LOCALAPPDATA\frostfire too? This cannot be undone."

    FileOpen $0 "${APP}\${MANIFEST}" r
    ${Do}
        FileRead $0 $1
        ${TrimNewLines} $1 $1
        ${IfThen} $1 == "" ${|} ${Break} ${|}
        StrCpy $2 $1 1 -1
        ${If} $2 == "\"
            RMDir "${APP}\$1"
        ${Else}
            Delete "${APP}\$1"
        ${EndIf}
    ${Loop}
    FileClose $0
    Delete "${APP}\${MANIFEST}"
    RMDir "${APP}"
    Delete "$INSTDIR\Uninstall Frostfire.exe"
    RMDir "$INSTDIR"
    Delete "$SMPROGRAMS\Frostfire.lnk"
    DeleteRegKey HKCU "${ENTRY}"
SectionEnd
