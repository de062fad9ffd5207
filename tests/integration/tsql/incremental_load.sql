USE [Reporting]
GO
ALTER DATABASE CURRENT SET COMPATIBILITY_LEVEL = 130;
ALTER DATABASE CURRENT SET MEMORY_OPTIMIZED_ELEVATE_TO_SNAPSHOT = ON;
IF NOT EXISTS (SELECT 1 FROM sys.filegroups WHERE type = 'FX')
BEGIN
    ALTER DATABASE [Reporting] ADD FILEGROUP fast CONTAINS MEMORY_OPTIMIZED_DATA
    ALTER DATABASE [Reporting] ADD FILE (NAME = N'fast1', FILENAME = N'D:\data\fast1') TO FILEGROUP fast
END
GO
SET ANSI_NULLS ON
GO
SET QUOTED_IDENTIFIER ON
GO
IF NOT EXISTS (SELECT * FROM sys.schemas WHERE name = N'mart')
    EXEC ('CREATE SCHEMA [mart]')
GO
IF OBJECT_ID(N'[mart].[Ticket]', N'U') IS NULL
CREATE TABLE [mart].[Ticket]
(
    [Id] [int] NOT NULL PRIMARY KEY NONCLUSTERED HASH WITH (BUCKET_COUNT = 1024),
    [State] [nvarchar](10) COLLATE SQL_Latin1_General_CP1_CI_AS NULL,
    [Changed] [datetime] NULL,
) WITH (MEMORY_OPTIMIZED = ON, DURABILITY = SCHEMA_AND_DATA)
GO
IF NOT EXISTS (SELECT * FROM sys.objects WHERE object_id = OBJECT_ID(N'[dbo].[LoadLog]') AND type IN (N'U'))
CREATE TABLE [dbo].[LoadLog] (
    [RunId] [int] IDENTITY(1,1) NOT NULL,
    [Loader] [varchar](50) NOT NULL,
    [Status] [varchar](10) NOT NULL,
    [StartedAt] [datetime] NOT NULL DEFAULT (getdate()),
    [Updated] [int] NULL,
    [Inserted] [int] NULL,
    [Problem] [nvarchar](4000) NULL,
    CONSTRAINT [PK_LoadLog] PRIMARY KEY CLUSTERED ([RunId] ASC)
) ON [PRIMARY]
GO
CREATE OR ALTER PROCEDURE [mart].[LoadTickets]
AS
BEGIN
    SET NOCOUNT ON;
    DECLARE @Since datetime, @Run int, @Updated int, @Inserted int

    SELECT TOP 1 @Since = StartedAt FROM dbo.LoadLog WITH (NOLOCK) WHERE Status = 'SUCCESS' ORDER BY RunId DESC
    SET @Since = ISNULL(@Since, '19000101')

    INSERT INTO dbo.LoadLog (Loader, Status) VALUES (OBJECT_NAME(@@PROCID), 'RUNNING')
    SET @Run = SCOPE_IDENTITY()

    BEGIN TRY
        UPDATE t
        SET t.State = s.state, t.Changed = s.changed
        FROM mart.Ticket t
        INNER JOIN (SELECT id, state, changed FROM [DESK]...[{tickets}] WHERE changed >= @Since) s ON s.id = t.Id
        OPTION (RECOMPILE, MAXDOP 1)
        SELECT @Updated = @@ROWCOUNT

        INSERT INTO mart.Ticket (Id, State, Changed)
        SELECT id, state, changed FROM [DESK]...[{tickets}]
        WHERE changed >= @Since AND id NOT IN (SELECT Id FROM mart.Ticket)
        SET @Inserted = @@ROWCOUNT

        UPDATE dbo.LoadLog SET Status = 'SUCCESS', Updated = @Updated, Inserted = @Inserted WHERE RunId = @Run
        PRINT 'Run ' + CAST(@Run AS varchar(10)) + ' added ' + CONVERT(varchar, @Inserted)
    END TRY
    BEGIN CATCH
        UPDATE dbo.LoadLog SET Status = 'FAILED', Problem = ERROR_MESSAGE() WHERE RunId = @Run;
        THROW;
    END CATCH
END
GO
